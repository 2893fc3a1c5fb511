"""The default selector, on requests and descriptions that are not plain English."""

import dmas
from tests.models.test_embeddings import profile

# An agent's description, and an ordinary request for it.
AGENTS = {
    "查询城市的天气预报": "明天北京天气怎么样？",
    "把中文翻译成英文": "请帮我翻译这句话",
    "养猫的建议": "我的猫不吃饭",
    "電車の乗り換えを案内します": "東京駅までの乗り換えを教えて",
    "ホテルを予約します": "安いﾎﾃﾙはありますか",
    "พยากรณ์อากาศรายวัน": "พรุ่งนี้อากาศเป็นอย่างไร",
    "แนะนำร้านอาหาร": "อยากกินอาหารญี่ปุ่น",
    "환율 계산": "오늘 환율이 얼마예요?",
    "책 추천": "재미있는 책을 찾고 있어요",
    "Python代码审查": "看看我的python",
    "Finds a café": "nearest cafe",
    "Kennt jede Straße": "WELCHE STRASSE",
    "Prints an invoice": "ｉｎｖｏｉｃｅ　ｐｌｅａｓｅ",
    "Writes your resume": "my re\u0301sume\u0301",
    "Łódź trams": "getting around Lodz",
    "İzmir kapıları": "IZMIR",
    "Dự báo thời tiết": "thoi tiet hom nay",
    "Прогноз погоды": "Какая завтра погода?",
    "Πρόγνωση καιρού": "ΤΙ ΚΑΙΡΟ ΚΑΝΕΙ",
    "توقعات الطَّقْس": "كيف طقس اليوم",
    "किताबें खोजता है": "मुझे एक किताब चाहिए",
    "ព្យាករណ៍អាកាសធាតុ": "ថ្ងៃនេះអាកាសធាតុយ៉ាងណា",
}


def test_a_request_in_any_script_finds_its_agent_and_an_unrelated_one_finds_none():
    agents = [profile(f"agent {n}", description) for n, description in enumerate(AGENTS)]

    def best(text):
        return [agent.capability.description for agent in dmas.Bm25(top=1)(text, agents)]

    assert {request: best(request) for request in AGENTS.values()} == {v: [k] for k, v in AGENTS.items()}
    assert [
        text for text in ("足球比赛", "サッカー", "축구 경기", "ฟุตบอล", "कुत्ता", "。！", "\u0301") if best(text)
    ] == []
